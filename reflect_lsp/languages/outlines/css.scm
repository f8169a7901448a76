(rule_set (selectors) @name) @class
[(media_statement "@media" @name . (_) @title) (keyframes_statement (keyframes_name) @name)] @class
