config.name = "user"
lit_config.load_config(config, lit_config.params["prefix"] + "/share/mc2/lit.cfg.py")
