// The states of the runtime and of the interpreter change even between patch releases. So their fields are found by
// what they point to: a thread's state points back to its interpreter, and the dict of modules has `sys`.
#include "attach/python/interpreter.h"

#include <algorithm>
#include <charconv>
#include "trace/frame_origin.h"

namespace whyhang::attach {
namespace {

constexpr std::size_t kBytesOfRuntime = 2048;
constexpr std::size_t kBytesOfInterpreter = 16384;
constexpr std::size_t kMaxThreads = 1024;
constexpr std::size_t kDeepestFrame = 200;

std::vector<Address> words_at(Memory& memory, Address start, std::size_t bytes) {
  std::vector<Address> words(bytes / sizeof(Address));
  memory.copy(words.data(), start, bytes);
  std::erase_if(words, [](Address word) { return word < (1U << 16U) || word % sizeof(Address) != 0; });
  return words;
}

inspect::Bytes bytes_in(const std::string& text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

// The C library keeps a thread's id somewhere behind its handle: where most threads have one of the process's.
std::size_t find_id_in_handles(Memory& memory, const std::vector<PythonThread>& threads,
                               const std::map<Pid, Pid>& ids) {
  constexpr std::size_t kFirst = 192;  // the words before it are flags and small counts
  std::map<std::size_t, std::set<Pid>> found;
  for (const PythonThread& thread : threads) {
    std::array<Pid, 256> words{};
    memory.copy(words.data(), thread.handle + kFirst, sizeof words);
    // The id follows a pointer, and the upper half of a pointer is a number that a thread may well have.
    for (std::size_t index = 0; index < words.size(); index += sizeof(Address) / sizeof(Pid)) {
      if (ids.contains(words[index])) found[kFirst + (index * sizeof(Pid))].insert(words[index]);
    }
  }
  return found.empty()
             ? 0
             : std::ranges::max_element(found, {}, [](const auto& place) { return place.second.size(); })->first;
}

}  // namespace

std::uint64_t key_of(const PythonFrames& frames) {
  trace::Hash key;
  for (const PythonFrame& frame : frames)
    key.add(frame.code->file).add(frame.code->function).add(frame.line).add(frame.offset);
  return key.value();
}

Interpreter::Interpreter(Objects& objects, Address runtime, const std::map<Pid, Pid>& threads)
    : objects_(objects), memory_(objects.memory()) {
  for (const char* digits = objects.layout().opcodes.data(); inspect::Opcode& opcode : opcodes_) {
    const auto next = [&] {
      int digit = 0;
      digits = std::from_chars(digits, digits + 1, digit, 16).ptr;
      return digit;
    };
    opcode = {static_cast<inspect::Opcode::Role>(next()), static_cast<trace::JumpKind>(next()),
              static_cast<std::int8_t>(next() - 1), static_cast<std::uint8_t>(next())};
  }
  find_threads(runtime, threads);
}

void Interpreter::find_threads(Address runtime, const std::map<Pid, Pid>& ids) {
  for (const Address interpreter : words_at(memory_, runtime, kBytesOfRuntime)) {
    for (const Address newest : words_at(memory_, interpreter, kBytesOfInterpreter)) {
      std::vector<PythonThread> found;
      Address previous = 0;
      for (Address thread = newest;
           found.size() < kMaxThreads && memory_.pointer(thread + inspect::kThreadInterpreter) == interpreter &&
           memory_.pointer(thread + inspect::kThreadPrevious) == previous;
           thread = memory_.pointer(thread + inspect::kThreadNext))
        found.push_back({previous = thread, memory_.pointer(thread + objects_.layout().thread_handle)});
      const std::size_t place_of_id = find_id_in_handles(memory_, found, ids);
      if (place_of_id == 0) continue;
      // A state that is made for a new thread has its maker's handle at first, and the maker's own comes later.
      for (const PythonThread& thread : found) {
        if (const auto id = ids.find(memory_.read<Pid>(thread.handle + place_of_id)); id != ids.end())
          threads_[id->second] = thread;
      }
      state_ = interpreter;
      return;
    }
  }
}

void Interpreter::find_modules() {
  modules_.emplace();
  for (const Address word : words_at(memory_, state_, kBytesOfInterpreter)) {
    std::vector<Item> items = objects_.items(word);
    if (objects_.type_name(objects_.find(items, "sys")) != "module" || objects_.find(items, "__main__") == 0) continue;
    modules_ = std::move(items);
    return;
  }
}

std::vector<Item> Interpreter::module(std::string_view name) {
  if (!modules_) find_modules();
  return objects_.attributes(objects_.find(*modules_, name));
}

Environment Interpreter::environment() {
  Environment found;
  for (const auto& [name, value] : objects_.items(objects_.attribute(objects_.find(module("os"), "environ"), "_data")))
    found[objects_.text(name)] = objects_.text(value);
  return found;
}

std::shared_ptr<const CodeObject> Interpreter::code_at(Address address) {
  const auto [known, is_new] = codes_.try_emplace(address);
  if (!is_new || objects_.type_name(address) != "code") return known->second;
  const inspect::PythonLayout& layout = objects_.frame_layout();
  const inspect::BasicPythonLine<MemoryHandle> start{&layout, as_object(address), 0, {&memory_}};
  CodeObject code{start.file(), start.function(), {}, start.lines()};
  code.kind = trace::kind_of_file(code.file);
  std::string handlers;
  if (inspect::has_exception_tables(layout)) {
    const auto units = std::min(memory_.read<std::size_t>(address + inspect::kCodeUnits), inspect::kLongestCode);
    code.instructions = memory_.bytes(address + layout.code_instructions, units * inspect::kCodeUnitBytes);
    handlers = objects_.text(memory_.pointer(address + inspect::kCodeExceptionTable));
  } else {
    code.instructions = objects_.text(memory_.pointer(address + inspect::kCodeBytecode));
  }
  constexpr std::size_t kBytesForEachJump = 256;  // the table of lines is searched for each
  memory_.spend((code.instructions.size() + handlers.size()) * code.lines.table.size() / kBytesForEachJump);
  code.jumps = inspect::decode_jumps(opcodes_, bytes_in(code.instructions), bytes_in(handlers), code.lines);
  return known->second = std::make_shared<CodeObject>(std::move(code));
}

PythonFrame Interpreter::frame_at(Address address, int offset) {
  std::shared_ptr<const CodeObject> code = code_at(address);
  if (code == nullptr) return {};
  memory_.spend(code->instructions.size() + code->lines.table.size());
  return {code, code->lines.line_at(offset),
          inspect::start_of_instruction_at(opcodes_, bytes_in(code->instructions), offset)};
}

PythonFrames Interpreter::frames_of(const PythonThread& thread) {
  PythonFrames frames;
  auto frame = inspect::BasicPythonFrame<MemoryHandle>::innermost_of(&objects_.frame_layout(), as_object(thread.state),
                                                                     {&memory_});
  for (std::size_t depth = 0; frame && depth < kDeepestFrame; frame = frame.caller(), ++depth) {
    const auto place = frame.place();
    PythonFrame found = frame_at(reinterpret_cast<Address>(place.code), place.offset);
    found.address = reinterpret_cast<Address>(frame.address());
    if (found.code != nullptr) frames.push_back(std::move(found));
  }
  return frames;
}

std::vector<Item> Interpreter::locals_of(const PythonFrame& frame) {
  const auto field = [&](std::size_t offset) {
    return reinterpret_cast<Address>(inspect::python_pointer(as_object(frame.address), offset, MemoryHandle{&memory_}));
  };
  const inspect::PythonLayout& layout = objects_.frame_layout();
  std::vector<Item> locals;
  std::size_t offset = layout.frame_locals;
  for (const Address name :
       objects_.elements(memory_.pointer(field(layout.frame_code) + objects_.layout().code_local_names))) {
    const Address value = field(std::exchange(offset, offset + sizeof(Address)));
    locals.push_back(
        {name, objects_.type_name(value) == "cell" ? memory_.pointer(value + inspect::kCellContent) : value});
  }
  return locals;
}

std::vector<Item> Interpreter::globals_of(const PythonFrame& frame) {
  return objects_.items(memory_.pointer(frame.address + objects_.layout().frame_globals));
}

// Its message is not read, since it may hold values.
std::optional<PythonException> Interpreter::describe(Address exception) {
  const bool is_interrupt = objects_.is_a(exception, "KeyboardInterrupt");
  if (!is_interrupt && (!objects_.is_a(exception, "Exception") || objects_.is_a(exception, "StopIteration")))
    return std::nullopt;
  PythonException found{objects_.type_name(exception),
                        {},
                        is_interrupt                            ? trace::ExceptionCause::interrupt
                        : objects_.is_a(exception, "DistError") ? trace::ExceptionCause::peers
                                                                : trace::ExceptionCause::own};
  Address traceback = memory_.pointer(exception + objects_.frame_layout().exception_trace);
  for (std::size_t depth = 0; depth < kDeepestFrame && objects_.type_name(traceback) == "traceback"; ++depth) {
    const auto place =
        inspect::line_of_traceback(&objects_.frame_layout(), as_object(traceback), MemoryHandle{&memory_});
    if (PythonFrame frame = frame_at(reinterpret_cast<Address>(place.code), place.offset); frame.code != nullptr)
      found.frames.insert(found.frames.begin(), std::move(frame));
    traceback = memory_.pointer(traceback + inspect::kTracebackNext);
  }
  // Gloo raises a plain RuntimeError when a peer has gone, and PyTorch raises ValueError for bad arguments.
  if (found.type == "RuntimeError" && !found.frames.empty() &&
      found.frames.front().code->file.ends_with("/distributed/distributed_c10d.py"))
    found.cause = trace::ExceptionCause::peers;
  return found;
}

std::optional<PythonException> Interpreter::handled_exception(const PythonThread& thread) {
  constexpr int kMaxNestedGenerators = 64;
  const inspect::PythonLayout& layout = objects_.frame_layout();
  Address item = memory_.pointer(thread.state + layout.thread_handling);
  for (int depth = 0; item != 0 && depth < kMaxNestedGenerators;
       ++depth, item = memory_.pointer(item + layout.handling_previous)) {
    if (const Address value = memory_.pointer(item + layout.handling_value); objects_.is_a(value, "BaseException"))
      return describe(value);
  }
  return std::nullopt;
}

std::optional<PythonException> Interpreter::last_uncaught_exception() {
  return describe(objects_.find(module("sys"), "last_value"));
}

// The GIL begins with its interval, its last holder and whether it is locked. Its condition variable follows closely.
Pid Interpreter::holder_of_gil_at(Address futex) {
  constexpr Address kLongestDistance = 96;
  for (Address distance = 0; distance < kLongestDistance; distance += sizeof(Address)) {
    const Address place = futex - (futex % sizeof(Address)) - distance;
    if (memory_.read<std::int32_t>(place + sizeof(Address)) != 1) continue;
    const Address holder = memory_.pointer(place);
    const auto found = std::ranges::find(threads_, holder, [](const auto& thread) { return thread.second.state; });
    if (found != threads_.end()) return found->first;
  }
  return 0;
}

}  // namespace whyhang::attach
