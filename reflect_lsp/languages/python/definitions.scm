(function_definition name: (_) @name body: (_)) @function
