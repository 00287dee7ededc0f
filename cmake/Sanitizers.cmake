# For scripts/test-sanitizers and scripts/fuzz. It needs Clang.
set(WHYHANG_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined or thread")

if(WHYHANG_SANITIZE)
  add_compile_options(-fsanitize=${WHYHANG_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(-Wno-deprecated-declarations)  # Clang finds some within libstdc++ 12
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${WHYHANG_SANITIZE})
  link_libraries(-Wl,-z,undefs)  # the runtime is in the program, so shared libraries cannot name it
endif()

if(WHYHANG_SANITIZE MATCHES address)
  set(WHYHANG_LIBFUZZER ON)
endif()
