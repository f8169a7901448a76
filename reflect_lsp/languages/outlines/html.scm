; A template opens and closes its other tags in branches, so their nesting says little.
[(script_element (start_tag (tag_name) @name)) (style_element (start_tag (tag_name) @name))] @section
((element (start_tag (tag_name) @name) (end_tag)) @section (#any-of? @name "form" "dialog" "template"))
