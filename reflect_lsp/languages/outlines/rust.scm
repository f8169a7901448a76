[(struct_item name: (_) @name) (enum_item name: (_) @name) (trait_item name: (_) @name)] @class
(mod_item name: (_) @name body: (_)) @class
(impl_item type: [(generic_type type: (_) @name) (type_identifier) @name (scoped_type_identifier) @name]) @class
[(function_item name: (_) @name) (macro_definition name: (_) @name)] @function
