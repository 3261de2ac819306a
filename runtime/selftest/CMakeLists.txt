td_module(USES runtime/base runtime/os runtime/device runtime/quant runtime/formats runtime/model)

# Scenes are tables in which zero is each field's plain choice.
target_compile_options(td_runtime_selftest PRIVATE -Wno-missing-field-initializers)
