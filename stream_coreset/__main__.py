from stream_coreset.cli import main

main()
