(rule_set (selectors) @name) @section
[(media_statement "@media" @name . (_) @title) (keyframes_statement (keyframes_name) @name)] @section
