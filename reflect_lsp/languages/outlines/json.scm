; The outer keys that hold an object or an array.
(document (object (pair key: (_) @name value: [(object) (array)]) @section))
