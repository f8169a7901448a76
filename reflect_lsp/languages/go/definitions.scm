(function_declaration name: (_) @name) @function

(method_declaration
  receiver: (parameter_list (parameter_declaration type: [
    (type_identifier) @owner
    (generic_type type: (type_identifier) @owner)
    (pointer_type [(type_identifier) @owner (generic_type type: (type_identifier) @owner)])]))
  name: (_) @name) @function

(method_elem name: (_) @name) @function
(var_spec . name: (identifier) @name . value: (expression_list . (func_literal) @value .)) @function

(type_spec name: (_) @name type: (struct_type (field_declaration_list) @body)) @class
[(type_spec name: (_) @name) (type_alias name: (_) @name)] @class
