[(class_declaration name: (_) @name) (object_declaration name: (_) @name)] @class
(function_declaration name: (_) @name (function_body)? @body) @function
(secondary_constructor "constructor" @name) @function
