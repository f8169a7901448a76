(source_file (_) @statement)
(statement_list (_) @statement)
[(expression_case) (type_case) (default_case) (communication_case) (field_declaration)] @statement

(type_declaration . [(type_spec) (type_alias)] .) @wrapper
(var_declaration (var_spec)) @wrapper

(import_declaration) @import
[(package_clause) (type_declaration)] @inert

[(return_statement) (break_statement) (continue_statement)] @jump
(if_statement condition: (false) consequence: (block (statement_list (_) @never)))
((expression_statement) @stub (#match? @stub "(?i)^panic\\(.*(not (yet )?implemented|unimplemented|todo)"))

(short_var_declaration left: (expression_list (identifier) @binds @declared))
(assignment_statement left: (expression_list (identifier) @binds))
(var_spec name: (identifier) @binds @declared)
(const_spec name: (identifier) @binds @declared)

(function_declaration name: (_) @declared)
(method_declaration name: (_) @declared)
(method_elem name: (_) @declared)
(type_spec name: (_) @declared)
(type_alias name: (_) @declared)
(field_declaration name: (_) @declared)
(parameter_declaration name: (_) @declared)
(package_clause (_) @declared)

; An embedded type lends its methods, as a base class does.
(field_declaration !name type: [(type_identifier) @base (qualified_type name: (_) @base)])
(interface_type (type_elem [(type_identifier) @base (qualified_type name: (_) @base)]))
