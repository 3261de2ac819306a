td_module()
