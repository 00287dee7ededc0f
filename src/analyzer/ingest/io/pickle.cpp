// A pickle is a program for a stack machine. This runs the instructions of protocols 2 to 5 that build plain data, and
// has none that imports or calls. A reference to an earlier value copies a handle, so nothing expands.
#include <fmt/format.h>

#include <cstring>

#include "analyzer/ingest/io/document.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang {
namespace {

// Named as in Python's pickletools.
// clang-format off
enum Opcode : std::uint8_t {
  MARK = '(', STOP = '.', POP = '0', NONE = 'N', BININT = 'J', BININT1 = 'K', BININT2 = 'M', BINFLOAT = 'G',
  BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C', BINSTRING = 'T', SHORT_BINSTRING = 'U',
  EMPTY_LIST = ']', EMPTY_DICT = '}', EMPTY_TUPLE = ')', APPEND = 'a', APPENDS = 'e', SETITEM = 's', SETITEMS = 'u',
  TUPLE = 't', BINPUT = 'q', LONG_BINPUT = 'r', BINGET = 'h', LONG_BINGET = 'j',
  PROTO = 0x80, TUPLE1 = 0x85, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1, SHORT_BINUNICODE = 0x8c, BINUNICODE8,
  BINBYTES8, EMPTY_SET, ADDITEMS, FROZENSET, MEMOIZE = 0x94, FRAME,
  GLOBAL = 'c', INST = 'i', OBJ = 'o', REDUCE = 'R', BUILD = 'b', PERSID = 'P', BINPERSID = 'Q', NEWOBJ = 0x81, EXT1,
  EXT2, EXT4, NEWOBJ_EX = 0x92, STACK_GLOBAL,
};
// clang-format on

class Unpickler {
 public:
  Unpickler(std::string_view bytes, Document& document) : bytes_(bytes), rest_(bytes), document_(document) {}

  Value run() {
    using Type = Value::Type;
    while (true) {
      // clang-format off
      switch (read<std::uint8_t>()) {
        case BINGET: push(recall(read<std::uint8_t>())); break;
        case LONG_BINGET: push(recall(read<std::uint32_t>())); break;
        case BINPUT: remember(read<std::uint8_t>()); break;
        case LONG_BINPUT: remember(read<std::uint32_t>()); break;
        case MEMOIZE: remember(memo_.size()); break;
        case NONE: push({}); break;
        case NEWTRUE: push(Value::of(1)); break;
        case NEWFALSE: push(Value::of(0)); break;
        case BININT: push(Value::of(read<std::int32_t>())); break;
        case BININT1: push(Value::of(read<std::uint8_t>())); break;
        case BININT2: push(Value::of(read<std::uint16_t>())); break;
        case LONG1: push(long_integer(take(read<std::uint8_t>()))); break;
        case BINFLOAT: take(sizeof(double)); push({}); break;
        case SHORT_BINUNICODE: case SHORT_BINBYTES: case SHORT_BINSTRING: push_text<std::uint8_t>(); break;
        case BINUNICODE: case BINBYTES: case BINSTRING: push_text<std::uint32_t>(); break;
        case BINUNICODE8: case BINBYTES8: push_text<std::uint64_t>(); break;
        case EMPTY_LIST: case EMPTY_TUPLE: case EMPTY_SET: push(document_.add_container(Type::list)); break;
        case EMPTY_DICT: push(document_.add_container(Type::dict)); break;
        case MARK: mark(); break;
        case APPEND: fill(Type::list, last(1)); break;
        case APPENDS: case ADDITEMS: fill(Type::list, marked()); break;
        case SETITEM: fill(Type::dict, last(2)); break;
        case SETITEMS: fill(Type::dict, marked()); break;
        case TUPLE: case FROZENSET: make_tuple(marked()); break;
        case TUPLE1: make_tuple(last(1)); break;
        case TUPLE2: make_tuple(last(2)); break;
        case TUPLE3: make_tuple(last(3)); break;
        case POP: stack_.resize(last(1)); break;
        case PROTO: take(1); break;
        case FRAME: take(sizeof(std::uint64_t)); break;
        case STOP: return stack_[last(1)];
        case GLOBAL: case STACK_GLOBAL: case INST: case OBJ: case REDUCE: case BUILD: case NEWOBJ: case NEWOBJ_EX:
        case PERSID: case BINPERSID: case EXT1: case EXT2: case EXT4: refuse_code();
        default: fail_damaged();
      }
      // clang-format on
    }
  }

 private:
  [[noreturn, gnu::noinline]] static void fail_damaged_at(std::size_t position) {
    throw InputError(fmt::format("is damaged near byte {}; copy it again, in binary mode", position));
  }
  [[noreturn]] void fail_damaged() const { fail_damaged_at(bytes_.size() - rest_.size()); }
  [[noreturn, gnu::noinline]] static void fail_truncated(std::size_t size) {
    throw InputError(
        fmt::format("is truncated after {} bytes; copy it again, unless the rank died while writing", size));
  }
  [[noreturn]] static void refuse_code() {
    throw InputError("is a pickle that would import or call code, which is refused; give the dump as PyTorch wrote it");
  }

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) fail_truncated(bytes_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <typename Number>
  Number read() {
    Number number{};
    const std::string_view bytes = take(sizeof number);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }
  static Value long_integer(std::string_view bytes) {
    std::int64_t number = !bytes.empty() && static_cast<signed char>(bytes.back()) < 0 ? -1 : 0;
    if (bytes.size() > sizeof number) return {};
    std::memcpy(&number, bytes.data(), bytes.size());
    return Value::of(number);
  }

  void push(Value value) {
    Document::check_count(stack_.size());
    stack_.push_back(value);
  }
  template <typename Length>
  void push_text() {
    push(Value::of(take(read<Length>())));
  }

  // Writers number what they remember in order.
  void remember(std::size_t index) {
    if (index > memo_.size() + 1) fail_damaged();
    Document::check_count(index);
    while (index >= memo_.size()) memo_.emplace_back();
    memo_[index] = stack_[last(1)];
  }
  Value recall(std::size_t index) const {
    if (index >= memo_.size()) fail_damaged();
    return memo_[index];
  }

  void mark() {
    if (marks_.size() == kDeepestValue)
      throw InputError(fmt::format("nests deeper than {} levels, which no dump does; leave it out", kDeepestValue));
    marks_.push_back(stack_.size());
  }
  // These two give the place on the stack at which an instruction's operands begin.
  std::size_t marked() {
    if (marks_.empty() || marks_.back() > stack_.size()) fail_damaged();
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }
  std::size_t last(std::size_t count) const {
    if (count > stack_.size()) fail_damaged();
    return stack_.size() - count;
  }

  void fill(Value::Type type, std::size_t start) {
    if (start == 0 || stack_[start - 1].type != type) fail_damaged();
    document_.append(stack_[start - 1], std::span(stack_).subspan(start));
    stack_.resize(start);
  }
  void make_tuple(std::size_t start) {
    const Value tuple = document_.add_container(Value::Type::list);
    document_.append(tuple, std::span(stack_).subspan(start));
    stack_.resize(start);
    push(tuple);
  }

  std::string_view bytes_;
  std::string_view rest_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> memo_;
};

}  // namespace

// Once all is inlined and its address is not taken, the machine stays in registers.
[[gnu::flatten]] Value Document::parse_pickle(std::string_view bytes) {
  clear();
  return Unpickler(bytes, *this).run();
}

}  // namespace whyhang
