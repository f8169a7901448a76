[
  (function_declaration name: (_) @name)
  (generator_function_declaration name: (_) @name)
  (function_signature name: (_) @name)
  (method_definition name: (_) @name)
  (abstract_method_signature name: (_) @name)
] @function
(class_body (method_signature name: (_) @name) @function)
(interface_body (method_signature name: (_) @name) @function)

; A function that is given a name by what holds it.
[
  (variable_declarator name: (identifier) @name
    value: [(arrow_function) (function_expression) (generator_function)] @value)
  (public_field_definition name: (_) @name
    value: [(arrow_function) (function_expression) (generator_function)] @value)
  (pair key: (_) @name
    value: [(arrow_function) (function_expression) (generator_function)] @value)
  (assignment_expression left: [(identifier) @name (member_expression property: (_) @name)]
    right: [(arrow_function) (function_expression) (generator_function)] @value)
  (export_statement value: [(arrow_function) (function_expression) (generator_function)] @value)
] @function

; Cart.prototype.total = function () {}
((assignment_expression
  left: (member_expression
    object: (member_expression object: (identifier) @owner property: (_) @_prototype)
    property: (_) @name)
  right: [(arrow_function) (function_expression) (generator_function)] @value) @function
 (#eq? @_prototype "prototype"))

; const Row = memo((props) => {})
(variable_declarator name: (identifier) @name
  value: (call_expression arguments: (arguments . [(arrow_function) (function_expression)] @value))) @function

; it("adds", () => {}) and app.get("/cart", (request) => {})
((expression_statement (call_expression
  function: [
    (identifier) @name
    (member_expression object: (identifier)) @name
    (call_expression function: (member_expression object: (identifier) @name))]
  arguments: (arguments . [(string) (template_string)] @title [(arrow_function) (function_expression)] @value))) @function
 (#not-match? @name "^[fx]?(describe|suite|context)|[.]describe"))

((expression_statement (call_expression
  function: [
    (identifier) @name
    (member_expression) @name
    (call_expression function: (member_expression object: (identifier) @name))]
  arguments: (arguments . (_) @title [(arrow_function) (function_expression)] @value))) @group
 (#match? @name "^[fx]?(describe|suite|context)|[.]describe"))

[
  (class_declaration name: (_) @name)
  (abstract_class_declaration name: (_) @name)
  (interface_declaration name: (_) @name)
  (enum_declaration name: (_) @name)
  (type_alias_declaration name: (_) @name)
  (variable_declarator name: (identifier) @name value: (class) @value)
  (assignment_expression left: (member_expression property: (_) @name) right: (class !name) @value)
  (assignment_expression right: (class name: (_) @name) @value)
  (export_statement value: (class) @value)
] @class

[
  (internal_module name: (_) @name)
  (module name: (_) @name)
  (variable_declarator name: (identifier) @name
    value: [(object) @body (as_expression (object) @body) (satisfies_expression (object) @body)])
  (pair key: (_) @name value: (object) @body)
] @group
