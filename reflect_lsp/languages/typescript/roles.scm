(program (_) @statement)
(statement_block (_) @statement)
(class_body (_) @statement)
(interface_body (_) @statement)
(switch_body (_) @statement)
(switch_case body: (_) @statement)
(switch_default body: (_) @statement)

[
  (export_statement)
  (lexical_declaration)
  (variable_declaration)
  (expression_statement)
  (ambient_declaration)
] @wrapper

(import_statement) @import
((program
  [
    (lexical_declaration . (variable_declarator value: (call_expression function: (identifier) @_require)) .)
    (variable_declaration . (variable_declarator value: (call_expression function: (identifier) @_require)) .)
  ] @import)
 (#eq? @_require "require"))

[
  (hash_bang_line)
  (empty_statement)
  (property_signature)
  (method_signature)
  (call_signature)
  (construct_signature)
  (index_signature)
  (ambient_declaration)
  (export_statement (export_clause))
  (export_statement source: (_))
  (expression_statement (string))
] @inert

[(return_statement) (throw_statement) (break_statement) (continue_statement)] @jump
(if_statement condition: (parenthesized_expression (false)) consequence: (statement_block (_) @never))
((throw_statement) @stub (#match? @stub "(?i)not (yet )?implemented|unimplemented|todo"))

(variable_declarator name: (identifier) @binds @declared)
(assignment_expression left: (identifier) @binds)
(augmented_assignment_expression left: (identifier) @binds)
(array_pattern (identifier) @binds @declared)
(pair_pattern value: (identifier) @binds @declared)
(shorthand_property_identifier_pattern) @binds

(function_declaration name: (_) @declared)
(generator_function_declaration name: (_) @declared)
(function_signature name: (_) @declared)
(method_definition name: (_) @declared)
(method_signature name: (_) @declared)
(abstract_method_signature name: (_) @declared)
(public_field_definition name: (_) @declared)
(property_signature name: (_) @declared)
(class_declaration name: (_) @declared)
(abstract_class_declaration name: (_) @declared)
(interface_declaration name: (_) @declared)
(type_alias_declaration name: (_) @declared)
(enum_declaration name: (_) @declared)
(required_parameter pattern: (identifier) @declared)
(optional_parameter pattern: (identifier) @declared)
(arrow_function parameter: (identifier) @declared)
(pair key: (_) @declared)

(extends_clause value: [(identifier) @base (member_expression property: (_) @base)])
(implements_clause [(type_identifier) @base (generic_type name: (type_identifier) @base)])
(extends_type_clause [(type_identifier) @base (generic_type name: (type_identifier) @base)])
