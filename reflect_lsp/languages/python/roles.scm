(module [(_) (ERROR)] @statement)
(block [(_) (ERROR)] @statement)

[(function_definition) (class_definition) (decorated_definition)] @definition
[(import_statement) (import_from_statement) (future_import_statement)] @import
(expression_statement . [(string) (concatenated_string)] .) @docstring

[(return_statement) (raise_statement) (break_statement) (continue_statement)] @jump
(raise_statement) @raise
([
  (if_statement condition: (_) @_condition consequence: (block (_) @never))
  (elif_clause condition: (_) @_condition consequence: (block (_) @never))
  (while_statement condition: (_) @_condition body: (block (_) @never))
 ]
 (#any-of? @_condition "False" "0" "None"))

[(pass_statement) (expression_statement . (ellipsis) .)] @stub
((raise_statement) @stub (#match? @stub "^raise\\s+NotImplementedError\\b"))
; `except FileNotFoundError: pass` is a decision. The lint check objects to a handler of everything.
(except_clause (block (pass_statement) @other))

(assignment left: [(identifier) @binds (pattern_list (identifier) @binds)])
(augmented_assignment left: (identifier) @binds)

(class_definition superclasses: (argument_list [
  (identifier) @base
  (attribute attribute: (_) @base)
  (subscript value: [(identifier) @base (attribute attribute: (_) @base)])]))
