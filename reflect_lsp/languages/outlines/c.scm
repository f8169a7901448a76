(function_definition declarator: [
  (function_declarator declarator: (_) @name)
  (pointer_declarator declarator: (function_declarator declarator: (_) @name))
  (pointer_declarator declarator: (pointer_declarator declarator: (function_declarator declarator: (_) @name)))]) @function

[(struct_specifier name: (_) @name body: (_)) (enum_specifier name: (_) @name body: (_))] @class
(type_definition type: (_ body: (_)) declarator: (type_identifier) @name) @class
