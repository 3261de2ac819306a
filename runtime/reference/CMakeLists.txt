td_module(USES kernels/cpu runtime/base runtime/device runtime/quant)

# Scenes are tables in which zero is each field's plain choice.
target_compile_options(td_runtime_reference PRIVATE -Wno-missing-field-initializers)
