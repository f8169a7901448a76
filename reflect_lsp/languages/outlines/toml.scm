[(table . (_) @name) (table_array_element . (_) @name)] @section
