// save_memory PID: prints the image of a rank's memory that the target `memory` starts from.
#include <iostream>
#include <set>

#include "attach/look/process_reader.h"
#include "memory_image.h"

namespace {

using namespace whyhang;
using attach::Address;

class NotingMemory : public attach::ProcessMemory {
 public:
  using ProcessMemory::ProcessMemory;

  std::set<Address> pieces;

 private:
  void fetch(void* to, Address from, std::size_t bytes) override {
    constexpr std::size_t kSize = sizeof(fuzz::ImagePiece::bytes);
    for (Address piece = from - (from % kSize); piece < from + bytes; piece += kSize) pieces.insert(piece);
    ProcessMemory::fetch(to, from, bytes);
  }
};

template <typename Value>
void print(const Value& value) {
  std::cout.write(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

int main(int count, char** arguments) {
  const auto process = static_cast<attach::Pid>(count == 2 ? std::stoul(arguments[1]) : 0);
  attach::SymbolFinder symbols;
  std::optional<attach::ProcessReader> reader = attach::ProcessReader::open(process, symbols);
  if (!reader) return 2;
  const attach::Look look = reader->look(attach::Depth::everything);
  fuzz::ImageHead head{static_cast<std::uint64_t>(reader->runtime().minor_version), reader->runtime().state};
  if (!reader->runtime().recorder_variables.empty())
    head.recorder_variable = reader->runtime().recorder_variables.front();
  for (std::size_t index = 0; index < std::min(look.threads.size(), head.threads.size()); ++index)
    head.threads[index] = {look.threads[index].id, look.threads[index].wait.system_call,
                           look.threads[index].wait.futex};
  NotingMemory noting(process);
  fuzz::look_at(noting, head, 1);
  print(head);
  attach::ProcessMemory memory(process);
  for (const Address address : noting.pieces) {
    const fuzz::ImagePiece piece{address, memory.read<decltype(piece.bytes)>(address)};
    if (piece.bytes != fuzz::ImagePiece().bytes) print(piece);
  }
}
