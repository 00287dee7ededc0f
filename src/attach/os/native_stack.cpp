#include "attach/os/native_stack.h"

#include <elf.h>
#include <elfutils/libdwfl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <chrono>
#include <thread>

namespace whyhang::attach {

struct NativeUnwinder::Session {
  Pid process = 0;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> dwfl{nullptr, dwfl_end};
  Memory* memory = nullptr;
  std::map<int, Dwarf_Word> registers;  // by DWARF's numbers
  Address instruction = 0;
};

namespace {

using UnwindSession = NativeUnwinder::Session;

#ifdef __x86_64__
constexpr int kStackPointer = 7;

void take_registers(const user_regs_struct& all, UnwindSession& session) {
  session.registers = {{3, all.rbx},  {6, all.rbp}, {kStackPointer, all.rsp}, {12, all.r12}, {13, all.r13},
                       {14, all.r14}, {15, all.r15}};
  session.instruction = all.rip;
}
#else
constexpr int kStackPointer = 31;

void take_registers(const user_regs_struct& all, UnwindSession& session) {
  for (int number = 0; number < kStackPointer; ++number) session.registers[number] = all.regs[number];
  session.registers[kStackPointer] = all.sp;
  session.instruction = all.pc;
}
#endif

// The standard search for debug files may go to the network.
constexpr Dwfl_Callbacks kFileCallbacks{
    .find_elf = [](Dwfl_Module*, void** session, const char* path, Dwarf_Addr, char**,
                   Elf**) { return open_mapped_file(static_cast<UnwindSession*>(*session)->process, path); },
    .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word,
                         char**) { return -1; }};

constexpr Dwfl_Thread_Callbacks kThreadCallbacks{
    .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
    .get_thread = [](Dwfl*, pid_t, void* session, void** of_thread) { return (*of_thread = session) != nullptr; },
    .memory_read =
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* session) {
          try {
            *word = static_cast<UnwindSession*>(session)->memory->pointer(address);
            return true;
          } catch (const TooMuchToRead&) {  // it must not pass through libdw
            return false;
          }
        },
    .set_initial_registers =
        [](Dwfl_Thread* thread, void* argument) {
          const auto& session = *static_cast<UnwindSession*>(argument);
          for (const auto& [number, value] : session.registers) dwfl_thread_state_registers(thread, number, 1, &value);
          dwfl_thread_state_register_pc(thread, session.instruction);
          return true;
        }};

int add_native_frame(Dwfl_Frame* state, void* argument) {
  constexpr std::size_t kMaxNativeFrames = 40;
  auto& frames = *static_cast<std::vector<NativeFrame>*>(argument);
  Dwarf_Addr address = 0;
  if (!dwfl_frame_pc(state, &address, nullptr)) return DWARF_CB_ABORT;
  if (!frames.empty()) --address;  // from after a call, back into it
  Dwfl_Module* module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(state)), address);
  Dwarf_Addr bias = 0;
  if (module == nullptr || dwfl_module_getelf(module, &bias) == nullptr) return DWARF_CB_ABORT;
  frames.push_back({address, dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr),
                    address - bias});
  return frames.size() < kMaxNativeFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

std::vector<NativeFrame> unwind(UnwindSession& session, Pid thread, Memory& memory) {
  session.memory = &memory;
  std::vector<NativeFrame> frames;
  dwfl_getthread_frames(session.dwfl.get(), static_cast<pid_t>(thread), add_native_frame, &frames);
  return frames;
}

// A thread that sleeps in a driver may never stop.
bool await_stop(pid_t thread, int& status) {
  constexpr int kTries = 500;
  for (int tries = 0; tries < kTries; ++tries) {
    if (const pid_t found = waitpid(thread, &status, __WALL | WNOHANG); found != 0)
      return found == thread && WIFSTOPPED(status);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace

NativeUnwinder::NativeUnwinder(Pid process, const std::vector<MappedFile>& files) : session_(new Session{process}) {
  session_->dwfl.reset(dwfl_begin(&kFileCallbacks));
  Dwfl* dwfl = session_->dwfl.get();
  for (const MappedFile& file : files) {
    void** data = nullptr;
    dwfl_module_info(dwfl_report_module(dwfl, file.path.c_str(), file.start, file.end), &data, nullptr, nullptr,
                     nullptr, nullptr, nullptr, nullptr);
    if (data != nullptr) *data = session_.get();
  }
  dwfl_report_end(dwfl, nullptr, nullptr);
  dwfl_attach_state(dwfl, nullptr, static_cast<pid_t>(process), &kThreadCallbacks, session_.get());
}

NativeUnwinder::~NativeUnwinder() = default;

std::vector<NativeFrame> NativeUnwinder::unwind_blocked(Pid thread, const inspect::SystemWait& wait, Memory& memory) {
  if (wait.instruction == 0) return {};
  session_->registers = {{kStackPointer, wait.stack_pointer}};
  session_->instruction = wait.instruction;
  return unwind(*session_, thread, memory);
}

// The tracer is a thread of its own, since the kernel lets go of the job when that ends, whatever has happened.
std::vector<NativeFrame> NativeUnwinder::stop_and_unwind(Pid thread) {
  std::vector<NativeFrame> frames;
  std::thread([&, id = static_cast<pid_t>(thread)] {
    int status = 0;
    if (ptrace(PTRACE_SEIZE, id, nullptr, nullptr) != 0 || ptrace(PTRACE_INTERRUPT, id, nullptr, nullptr) != 0 ||
        !await_stop(id, status))
      return;
    user_regs_struct registers{};
    iovec place{&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, id, NT_PRSTATUS, &place) == 0) {
      take_registers(registers, *session_);
      ProcessMemory memory(session_->process);
      frames = unwind(*session_, thread, memory);
    }
    // A signal of the job's may have stopped it first, and must go on its way.
    const bool is_for_a_signal = static_cast<unsigned>(status) >> 16U == 0;
    ptrace(PTRACE_DETACH, id, nullptr, static_cast<long>(is_for_a_signal ? WSTOPSIG(status) : 0));
  }).join();
  return frames;
}

}  // namespace whyhang::attach
