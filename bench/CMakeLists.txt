add_library(no_op_nccl SHARED no_op_nccl.cpp)
target_link_libraries(no_op_nccl PUBLIC nvidia_headers)
add_library(call_loop MODULE call_loop.cpp)
target_link_libraries(call_loop PRIVATE no_op_nccl)
