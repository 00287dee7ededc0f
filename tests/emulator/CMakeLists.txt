# CPU stand-ins for CUDA, cuBLAS and NCCL: see docs/emulator.md. Leaves emulator/emulate in the build folder.
include(StandIn.cmake)
set(EMULATOR_DIR ${PROJECT_BINARY_DIR}/emulator)

macro(skip_emulator reason)
  message(WARNING "The emulator is not built: ${reason}")
  file(REMOVE ${EMULATOR_DIR}/emulate)
  return()
endmacro()

# Everything must come from the packages that PyTorch uses, so no other folder is searched.
foreach(header cuda cuda_runtime_api cublas_v2 cublasLt nccl)
  find_path(${header}_folder ${header}.h PATHS ${WHYHANG_NVIDIA_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
  if(NOT ${header}_folder)
    skip_emulator("${header}.h is not in WHYHANG_NVIDIA_INCLUDE_DIRS")
  endif()
endforeach()

file(STRINGS ${cuda_runtime_api_folder}/cuda_runtime_api.h version_line REGEX "^#define CUDART_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${version_line}")
math(EXPR cuda_major "${cuda_version} / 1000")
if(cuda_major LESS 12)
  skip_emulator("it needs CUDA 12 or later, and the headers are of CUDA ${cuda_major}")
endif()

set(library_folders ${WHYHANG_NVIDIA_INCLUDE_DIRS})
list(TRANSFORM library_folders APPEND /..)
foreach(soname libcudart.so.${cuda_major} libcublas.so.${cuda_major} libcublasLt.so.${cuda_major} libnccl.so.2)
  string(REGEX REPLACE "^lib|\\.so.*" "" name ${soname})
  find_file(real_${name} ${soname} PATHS ${library_folders} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)
  if(NOT real_${name})
    skip_emulator("${soname}, whose exports it copies, is not beside its header")
  endif()
endforeach()

add_library(emulator_core SHARED
            core/capture.cpp core/completion.cpp core/context.cpp core/device.cpp core/error_texts.cpp core/event.cpp
            core/fat_binary.cpp core/graph.cpp core/host_wait.cpp core/kernels.cpp core/launch.cpp core/memory.cpp
            core/module.cpp core/parameters.cpp core/pinning.cpp core/python_bridge.cpp core/shutdown.cpp
            core/stream.cpp core/switches.cpp core/unsupported.cpp)
compile_by_folder(emulator_core)
target_include_directories(emulator_core PUBLIC .)
target_link_libraries(emulator_core PUBLIC nvidia_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(emulator_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_DIR}/lib)

# The errors are cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED, CUBLAS_STATUS_NOT_SUPPORTED and ncclInvalidUsage.
exported_functions(${real_cudart})
add_stand_in(cudart ${cuda_major} VERSIONED FUNCTIONS ${names} ERROR 801 SOURCES
             runtime/devices.cpp runtime/errors.cpp runtime/graphs.cpp runtime/launch.cpp runtime/memory.cpp
             runtime/per_thread.cpp runtime/streams.cpp)
driver_functions(${cuda_folder}/cuda.h)
add_stand_in(cuda 1 FUNCTIONS ${names} ERROR 801 SOURCES
             driver/capture.cpp driver/contexts.cpp driver/devices.cpp driver/functions.cpp driver/logs.cpp
             driver/memory.cpp driver/modules.cpp driver/stream_values.cpp driver/streams.cpp)
exported_functions(${real_cublas})
add_stand_in(cublas ${cuda_major} VERSIONED FUNCTIONS ${names} ERROR 15 SOURCES blas/cublas.cpp)
exported_functions(${real_cublasLt})
add_stand_in(cublasLt ${cuda_major} VERSIONED FUNCTIONS ${names} ERROR 15 SOURCES blas/cublas_lt.cpp)
exported_functions(${real_nccl})
add_stand_in(nccl 2 INTERPOSABLE FUNCTIONS ${names} ERROR 5 SOURCES
             nccl/api_children.cpp nccl/api_communicators.cpp nccl/api_init.cpp nccl/api_library.cpp
             nccl/api_operations.cpp nccl/api_windows.cpp nccl/batch.cpp nccl/communicator.cpp nccl/fixed_id.cpp
             nccl/group.cpp nccl/handles.cpp nccl/operation.cpp nccl/reduction.cpp nccl/segment.cpp)
target_include_directories(emulated_cublas SYSTEM PRIVATE ${cublas_v2_folder})
target_include_directories(emulated_cublasLt SYSTEM PRIVATE ${cublasLt_folder})
add_custom_target(emulator DEPENDS emulated_cudart emulated_cuda emulated_cublas emulated_cublasLt emulated_nccl)

# It is preloaded under --real-nccl, where NCCL finds it by its name.
add_library(emulator_for_real_nccl SHARED
            real_nccl/embedded_runtime.cpp real_nccl/nvml.cpp real_nccl/proxies.cpp real_nccl/sockets.cpp)
compile_by_folder(emulator_for_real_nccl)
target_compile_definitions(emulator_for_real_nccl PRIVATE EMULATED_RUNTIME="libcudart.so.${cuda_major}")
target_link_libraries(emulator_for_real_nccl PRIVATE emulator_core emulated_cudart elf)
set_target_properties(emulator_for_real_nccl PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                                                        LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_DIR}/real_nccl)

set(links cuda_runtime/lib/libcudart.so.${cuda_major} cublas/lib/libcublas.so.${cuda_major}
          cublas/lib/libcublasLt.so.${cuda_major} nccl/lib/libnccl.so.2)

find_path(cupti_folder cupti.h PATHS ${WHYHANG_NVIDIA_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
find_file(real_cupti libcupti.so.${cuda_major} PATHS ${library_folders} PATH_SUFFIXES lib lib64
          NO_DEFAULT_PATH NO_CACHE)
if(cupti_folder AND real_cupti)
  exported_functions(${real_cupti})
  add_stand_in(cupti ${cuda_major} VERSIONED FUNCTIONS ${names} ERROR 27 SOURCES  # CUPTI_ERROR_NOT_SUPPORTED
               cupti/callbacks.cpp cupti/library.cpp cupti/subscription.cpp)
  target_include_directories(emulated_cupti SYSTEM PUBLIC ${cupti_folder})
  add_dependencies(emulator emulated_cupti)
  list(APPEND links cuda_cupti/lib/libcupti.so.${cuda_major})
else()
  message(WARNING "The emulator has no CUPTI: cupti.h or its library is not in WHYHANG_NVIDIA_INCLUDE_DIRS")
endif()

# PyTorch's wheels open NVIDIA's libraries by path, taking the first <package>/lib/<file> under sys.path.
# With these links on PYTHONPATH the real ones are never even mapped.
foreach(link IN LISTS links)
  cmake_path(GET link PARENT_PATH folder)
  cmake_path(GET link FILENAME soname)
  file(MAKE_DIRECTORY ${EMULATOR_DIR}/packages/${folder})
  file(CREATE_LINK ../../../lib/${soname} ${EMULATOR_DIR}/packages/${link} SYMBOLIC)
endforeach()

configure_file(emulate.in ${EMULATOR_DIR}/emulate @ONLY)

# The emulator's own tests. test_emulator.py preloads the spy and the tracer.
add_library(emulator_spy MODULE unit/spy.cpp)
target_link_libraries(emulator_spy PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
set_target_properties(emulator_spy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_DIR})

find_package(GTest REQUIRED)
add_executable(emulator_test unit/capture_test.cpp unit/driver_test.cpp unit/nccl_faults_test.cpp
                             unit/nccl_lifetime_test.cpp unit/nccl_test.cpp unit/runtime_test.cpp)
target_link_libraries(emulator_test PRIVATE emulated_cuda emulated_cudart emulated_nccl nvidia_headers
                                            GTest::gtest_main)
add_test(NAME emulator_test COMMAND emulator_test)
# Like most CUDA programs, the tests leave their streams and events to the end of the process.
set_tests_properties(emulator_test PROPERTIES TIMEOUT 60 ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)

if(TARGET emulated_cupti)
  target_sources(emulator_test PRIVATE unit/cupti_test.cpp)
  target_link_libraries(emulator_test PRIVATE emulated_cupti)
  add_library(emulator_tracer MODULE unit/tracer.cpp)
  target_link_libraries(emulator_tracer PRIVATE emulated_cuda emulated_cupti nvidia_headers)
  set_target_properties(emulator_tracer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_DIR})
endif()
compile_by_folder(emulator_test)
target_compile_options(emulator_test PRIVATE -O0)
