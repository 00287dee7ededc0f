// A stand-in for libur_loader, in the release that RELEASE names, and with -DPROGRAM a program that uses it. Its launch
// fails unless every parameter arrives as it was passed, and never ends if the program is given the argument `endless`.
#include <unistd.h>

#include <cstdint>
#include <cstring>

using Word = std::uintptr_t;
using Sizes = const std::size_t*;

struct Argument {
  std::uint32_t structure_type;
  void* next;
  std::uint32_t type;
  std::uint32_t index;
  std::size_t size;
  const void* value[2];
};

// What stands between the local size and the event.
#if RELEASE <= 20252
#define TELLTALE urEnqueueKernelLaunchCustomExp
#define LAUNCH urEnqueueKernelLaunch
#define PARAMETERS Word first, Word last
#define ARGUMENTS 71, 79
#elif RELEASE == 20253
#define TELLTALE urPrintKernelLaunchProperty
#define LAUNCH urEnqueueKernelLaunch
#define PARAMETERS Word first, Word, Word, Word last
#define ARGUMENTS 71, 0, 0, 79
#elif RELEASE == 20260
#define TELLTALE urPrintKernelLaunchExtProperties
#define LAUNCH urEnqueueKernelLaunchWithArgsExp
#define PARAMETERS std::uint32_t, const Argument *, Word first, Word, Word last
#define ARGUMENTS 1, &argument, 71, 0, 79
#else
#define TELLTALE urOfTheFuture
#define LAUNCH urEnqueueKernelLaunch
#define PARAMETERS Word first, Word, Word, Word, Word, Word, Word last
#define ARGUMENTS 71, 0, 0, 0, 0, 0, 79
#endif

extern "C" {
int urKernelCreate(Word program, const char* name, Word* kernel);
int urKernelSetArgValue(Word kernel, std::uint32_t index, std::size_t size, Word properties, const void* value);
int LAUNCH(Word queue, Word kernel, std::uint32_t dimensions, Sizes offset, Sizes global, Sizes local, PARAMETERS,
           Word* event);
int urQueueFinish(Word queue);
}

#ifdef PROGRAM

int main(int argc, char** argv) {
  Word kernel = 0;
  const std::size_t global[] = {128, 16};
  const std::size_t local[] = {128, 8};
  const int batch = 13;
  [[maybe_unused]] const Argument argument{0, nullptr, 0, 0, sizeof batch, {&batch}};
  urKernelCreate(1, argv[argc - 1], &kernel);
  if (RELEASE != 20260) urKernelSetArgValue(kernel, 0, sizeof batch, 0, &batch);
  return LAUNCH(0x10, kernel, 2, nullptr, global, local, ARGUMENTS, nullptr) + urQueueFinish(0x10);
}

#else

namespace {

constexpr Word kEvent = 0x20;
constexpr int kDeviceName = 66;
const char* kernel_name;

bool is_endless() { return std::strcmp(kernel_name, "endless") == 0; }

int answer(const void* value, std::size_t bytes, void* target, std::size_t* needed) {
  if (target != nullptr) std::memcpy(target, value, bytes);
  if (needed != nullptr) *needed = bytes;
  return 0;
}

}  // namespace

extern "C" {

void TELLTALE() {}

int urKernelCreate(Word, const char* name, Word* kernel) {
  kernel_name = name;
  *kernel = 0x30;
  return 0;
}

int urKernelSetArgValue(Word, std::uint32_t, std::size_t, Word, const void*) { return 0; }

int LAUNCH(Word, Word, std::uint32_t, Sizes, Sizes, Sizes, PARAMETERS, Word* event) {
  if (event != nullptr) *event = kEvent;
  return first == 71 && last == 79 && (RELEASE <= 20260 || event == nullptr) ? 0 : 1;
}

int urQueueFinish(Word) {
  while (is_endless()) pause();
  return 0;
}

int urKernelGetInfo(Word, int, std::size_t, void* value, std::size_t* needed) {
  return answer(kernel_name, std::strlen(kernel_name) + 1, value, needed);
}

int urQueueGetInfo(Word queue, int, std::size_t, void* value, std::size_t* needed) {
  return answer(&queue, sizeof queue, value, needed);
}

int urDeviceGetInfo(Word, int property, std::size_t, void* value, std::size_t* needed) {
  return property == kDeviceName ? answer("stand-in", sizeof "stand-in", value, needed) : 1;
}

int urEventGetInfo(Word event, int, std::size_t, void* value, std::size_t* needed) {
  const int status = is_endless() ? 1 : 0;
  return event == kEvent ? answer(&status, sizeof status, value, needed) : 1;
}

int urKernelGetSubGroupInfo() { return 1; }
int urEventRetain() { return 0; }
int urEventRelease() { return 0; }
}

#endif
