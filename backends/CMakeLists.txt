td_add_folders()
