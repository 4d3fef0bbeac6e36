add_ops_compile_options(ALL OPTIONS --target generic -DDTYPE=f16)
add_ops_compile_options(OP_NAME all_reduce OPTIONS ${MORE})
