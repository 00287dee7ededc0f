// SYCL's programs, kernels and launches.
#pragma once

#include "interpose/sycl/runtime.h"

namespace whyhang::interpose::sycl {

void create_program(const Runtime& runtime, Call& call);
void create_kernel(const Runtime& runtime, Call& call);
void adopt_native_kernel(const Runtime& runtime, Call& call);
// Other kinds of argument are addresses, which decide no barrier.
void set_value(const Runtime& runtime, Call& call);

void launch(const Runtime& runtime, Call& call);
void launch_cooperatively(const Runtime& runtime, Call& call);
void launch_with_properties(const Runtime& runtime, Call& call);
void launch_with_arguments(const Runtime& runtime, Call& call);

}  // namespace whyhang::interpose::sycl
