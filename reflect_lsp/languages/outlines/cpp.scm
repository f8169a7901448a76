(function_definition declarator: [
  (function_declarator declarator: (_) @name)
  (pointer_declarator declarator: (function_declarator declarator: (_) @name))
  (reference_declarator (function_declarator declarator: (_) @name))]) @function

[(class_specifier name: (_) @name body: (_)) (struct_specifier name: (_) @name body: (_))
 (enum_specifier name: (_) @name body: (_))] @class
(template_declaration) @wrapper
