from cityflow_assets.cli import main

main(prog_name="cityflow")
