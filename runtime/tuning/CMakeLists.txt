td_module(USES runtime/base runtime/os runtime/quant runtime/device runtime/model runtime/weights
    runtime/reference)

# Scenes are tables in which zero is each field's plain choice.
target_compile_options(td_runtime_tuning PRIVATE -Wno-missing-field-initializers)
