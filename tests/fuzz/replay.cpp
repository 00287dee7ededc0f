// Stands in for libFuzzer's main where there is none: `fuzzer --target=NAME FILE...` runs each file once.
#include <cstdint>
#include <fstream>
#include <iostream>
#include <span>
#include <sstream>

extern "C" int LLVMFuzzerInitialize(const int* argument_count, char*** arguments);
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

int main(int argument_count, char** arguments) {
  LLVMFuzzerInitialize(&argument_count, &arguments);
  for (const char* path : std::span(arguments, argument_count).subspan(1)) {
    if (path[0] == '-') continue;
    std::cerr << "Running: " << path << '\n';
    const std::ifstream file(path, std::ios::binary);
    if (!file) {
      std::cerr << "cannot read it; check the path\n";
      return 2;
    }
    const std::string input = (std::ostringstream() << file.rdbuf()).str();
    LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(input.data()), input.size());
  }
}
