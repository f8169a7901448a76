[(class name: (_) @name) (module name: (_) @name)] @class
[(method name: (_) @name) (singleton_method name: (_) @name)] @function

((call method: (identifier) @name arguments: (argument_list . (_) @title) block: (do_block)) @group
  (#any-of? @name "describe" "context" "feature" "namespace"))
((call method: (identifier) @name arguments: (argument_list . (_) @title) block: (do_block)) @function
  (#any-of? @name "it" "test" "scenario" "task"))
