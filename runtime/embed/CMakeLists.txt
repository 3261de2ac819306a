td_module(USES runtime/base runtime/os runtime/device runtime/formats runtime/model runtime/text
    runtime/weights runtime/layout runtime/exec)
