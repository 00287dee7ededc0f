# Defines `nvidia_headers`: the CUDA and NCCL headers, and no library. The job brings its own at run time.
set(WHYHANG_NVIDIA_INCLUDE_DIRS "" CACHE STRING "Folders with the CUDA and NCCL headers (default: the CUDA Toolkit's)")
if(SKBUILD AND NOT WHYHANG_NVIDIA_INCLUDE_DIRS)  # pip has installed NVIDIA's packages for this build
  execute_process(COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/scripts/python_environment.py include-folders
                  OUTPUT_VARIABLE WHYHANG_NVIDIA_INCLUDE_DIRS OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

add_library(nvidia_headers INTERFACE)
foreach(header cuda_runtime.h crt/host_config.h nv/target cupti_callbacks.h nccl.h)
  unset(folder)
  find_path(folder ${header} NO_CACHE HINTS ${WHYHANG_NVIDIA_INCLUDE_DIRS}
            PATHS $ENV{CUDA_HOME}/include /usr/local/cuda/include PATH_SUFFIXES cccl ../extras/CUPTI/include)
  if(NOT folder)
    message(FATAL_ERROR "${header} was not found. Run scripts/build, which takes it from NVIDIA's packages, "
                        "or set WHYHANG_NVIDIA_INCLUDE_DIRS.")
  endif()
  target_include_directories(nvidia_headers SYSTEM INTERFACE ${folder})
endforeach()
