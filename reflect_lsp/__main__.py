from reflect_lsp.cli import main

main()
