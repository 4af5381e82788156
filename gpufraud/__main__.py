from gpufraud.cli import main

main()
