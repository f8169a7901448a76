; The two outer levels of keys that hold a block, such as `jobs` and `jobs.test`.
(document (block_node (block_mapping (block_mapping_pair key: (_) @name value: (block_node)) @section)))
(document (block_node (block_mapping (block_mapping_pair value: (block_node (block_mapping
  (block_mapping_pair key: (_) @name value: (block_node (block_mapping))) @section))))))
