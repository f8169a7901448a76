[(class_declaration name: (_) @name) (protocol_declaration name: (_) @name)] @class
(function_declaration name: (simple_identifier) @name) @function
(init_declaration "init" @name) @function
(property_declaration name: (_) @name computed_value: (_) @body) @function
