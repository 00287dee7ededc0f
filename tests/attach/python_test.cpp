// What only looks like an object of CPython 3.11, which no real job leaves in its memory on demand.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "attach/python/interpreter.h"

namespace whyhang::attach {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::SizeIs;

class MadeUpMemory : public Memory {
 public:
  MadeUpMemory() : Memory(1 << 24) {}

  Address allocate() { return next_ += 1 << 16; }
  void write(Address to, std::uint64_t word) { write(to, {reinterpret_cast<const char*>(&word), sizeof word}); }
  void write(Address to, std::string_view bytes) {
    for (const char byte : bytes) bytes_[to++] = byte;
  }

 private:
  void fetch(void* to, Address from, std::size_t bytes) override {
    for (std::size_t done = 0; done < bytes; ++done) static_cast<char*>(to)[done] = bytes_[from + done];
  }

  std::unordered_map<Address, char> bytes_;
  Address next_ = Address{0x7f12} << 32U;
};

class OtherPython : public testing::Test {
 protected:
  static constexpr std::uint64_t kOfMetaclass = 1U << 31U;
  static constexpr std::uint64_t kOfDict = 1U << 29U;

  // Without a type, it is its own.
  Address make_object(Address type) {
    const Address object = memory.allocate();
    memory.write(object + inspect::kObjectType, type == 0 ? object : type);
    return object;
  }

  Address make_type(Address metaclass, std::string_view name, std::uint64_t flags) {
    const Address type = make_object(metaclass);
    const Address text = memory.allocate();
    memory.write(text, name);
    memory.write(type + inspect::kTypeName, text);
    memory.write(type + 168, flags);
    return type;
  }

  // Its hash table has eight slots.
  Address make_dict(Address type, std::uint64_t count) {
    const Address dict = make_object(type);
    const Address keys = memory.allocate();
    memory.write(dict + 32, keys);
    memory.write(keys + 8, "\3\3\1");
    memory.write(keys + 24, count);
    for (Address word = 0; word < 2 * count; ++word) memory.write(keys + 40 + (8 * word), dict);
    return dict;
  }

  MadeUpMemory memory;
  Objects objects{memory, 11};
  Address type_of_types = make_type(0, "type", kOfMetaclass);
};

TEST_F(OtherPython, ADictIsReadWhateverItsMetaclass) {
  Address metaclass = type_of_types;
  for (int depth = 0; depth < 4; ++depth, metaclass = make_type(metaclass, "Meta", kOfMetaclass))
    EXPECT_THAT(objects.items(make_dict(make_type(metaclass, "Registry", kOfDict), 5)), SizeIs(5));
}

TEST_F(OtherPython, ALinkInAListOfTheGarbageCollectorIsNoDict) {
  for (int length = 1; length <= 12; ++length) {
    const Address head = make_type(0, "", ~std::uint64_t{0});
    Address last = head;
    for (int link = 1; link < length; ++link) last = make_type(last, "", ~std::uint64_t{0});
    memory.write(head + inspect::kObjectType, last);
    EXPECT_FALSE(objects.is_dict(make_dict(head, 5))) << length;
  }
}

TEST_F(OtherPython, AnObjectIsNotTakenForAType) {
  const Address instance = make_type(make_type(type_of_types, "Net", 0), "", ~std::uint64_t{0});
  EXPECT_FALSE(objects.is_dict(make_dict(instance, 5)));
}

TEST_F(OtherPython, ADictWithMoreEntriesThanSlotsIsEmpty) {
  EXPECT_THAT(objects.items(make_dict(make_type(type_of_types, "dict", kOfDict), 9)), IsEmpty());
}

TEST_F(OtherPython, HalfOfAPointerIsNotTakenForTheIdOfAThread) {
  constexpr Pid kMainThread = 32'500;
  const Address runtime = memory.allocate();
  const Address interpreter = memory.allocate();
  const Address thread = memory.allocate();
  const Address handle = memory.allocate();
  memory.write(runtime + 40, interpreter);
  memory.write(interpreter + 16, thread);
  memory.write(thread + inspect::kThreadInterpreter, interpreter);
  memory.write(thread + objects.layout().thread_handle, handle);
  memory.write(handle + 704, memory.allocate());
  memory.write(handle + 720, kMainThread);
  const Pid other_thread = handle >> 32U;
  const Interpreter python(objects, runtime, {{kMainThread, kMainThread}, {other_thread, other_thread}});
  EXPECT_THAT(python.threads(), ElementsAre(Key(kMainThread)));
}

}  // namespace
}  // namespace whyhang::attach
