from edgethermo_runtime.cli import main

main()
