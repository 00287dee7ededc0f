// The ways out of a program that skip its exit handlers. They may be taken from a signal handler or after vfork. Inside
// the C library they call each other directly, so each needs a wrapper.
#include <alloca.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>

#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/next_function.h"

namespace whyhang::interpose {
namespace {

using Words = char* const*;

constinit NextFunction<void(int)> next_quick_exit("quick_exit");
constinit NextFunction<int(const char*, Words, Words)> next_execve("execve");
constinit NextFunction<int(const char*, Words, Words)> next_execvpe("execvpe");
constinit NextFunction<int(const char*, Words)> next_execv("execv");
constinit NextFunction<int(const char*, Words)> next_execvp("execvp");
constinit NextFunction<int(int, Words, Words)> next_fexecve("fexecve");

[[gnu::constructor]] void find_ending_functions() {
  next_quick_exit.get();
  next_execve.get();
  next_execvpe.get();
  next_execv.get();
  next_execvp.get();
  next_fexecve.get();
}

template <typename Exec>
int replace_program(const Exec& exec) {
  record_exec(true);
  const int result = exec();
  record_exec(false);
  return result;
}

using ExecOfPath = int(const char*, Words, Words);

// For execl and its like, whose arguments end at a null pointer.
int exec_with_list(ExecOfPath* exec, const char* path, const char* first, va_list rest, bool has_environment) {
  std::size_t count = 1;
  va_list counted;
  va_copy(counted, rest);
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto* words = static_cast<const char**>(alloca(count * sizeof(char*)));
  words[0] = first;
  for (std::size_t index = 1; index < count; ++index) words[index] = va_arg(rest, const char*);
  return exec(path, const_cast<Words>(words), has_environment ? va_arg(rest, Words) : environ);
}

}  // namespace

#pragma GCC visibility push(default)
[[noreturn]] void hooked_exit(int status) __asm__("_exit");
[[noreturn]] void hooked_exit_of_c(int status) __asm__("_Exit");
void hooked_quick_exit(int status) __asm__("quick_exit");
int hooked_execve(const char* path, Words arguments, Words environment) __asm__("execve");
int hooked_execvpe(const char* name, Words arguments, Words environment) __asm__("execvpe");
int hooked_fexecve(int file, Words arguments, Words environment) __asm__("fexecve");
int hooked_execveat(int folder, const char* path, Words arguments, Words environment, int flags) __asm__("execveat");
int hooked_execv(const char* path, Words arguments) __asm__("execv");
int hooked_execvp(const char* name, Words arguments) __asm__("execvp");
int hooked_execl(const char* path, const char* first, ...) __asm__("execl");
int hooked_execle(const char* path, const char* first, ...) __asm__("execle");
int hooked_execlp(const char* name, const char* first, ...) __asm__("execlp");
#pragma GCC visibility pop

// Python's multiprocessing ends a forked rank this way.
void hooked_exit(int status) {
  record_exit(status);
  while (true) syscall(SYS_exit_group, status);
}

void hooked_exit_of_c(int status) { hooked_exit(status); }

void hooked_quick_exit(int status) {
  record_exit(status);
  next_quick_exit.get()(status);
}

int hooked_execve(const char* path, Words arguments, Words environment) {
  return replace_program([&] { return next_execve.get()(path, arguments, environment); });
}

int hooked_execvpe(const char* name, Words arguments, Words environment) {
  return replace_program([&] { return next_execvpe.get()(name, arguments, environment); });
}

int hooked_fexecve(int file, Words arguments, Words environment) {
  return replace_program([&] { return next_fexecve.get()(file, arguments, environment); });
}

// The C library has had this only since 2.34.
int hooked_execveat(int folder, const char* path, Words arguments, Words environment, int flags) {
  return replace_program(
      [&] { return static_cast<int>(syscall(SYS_execveat, folder, path, arguments, environment, flags)); });
}

int hooked_execv(const char* path, Words arguments) {
  return replace_program([&] { return next_execv.get()(path, arguments); });
}

int hooked_execvp(const char* name, Words arguments) {
  return replace_program([&] { return next_execvp.get()(name, arguments); });
}

int hooked_execl(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = exec_with_list(hooked_execve, path, first, rest, false);
  va_end(rest);
  return result;
}

int hooked_execle(const char* path, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = exec_with_list(hooked_execve, path, first, rest, true);
  va_end(rest);
  return result;
}

int hooked_execlp(const char* name, const char* first, ...) {
  va_list rest;
  va_start(rest, first);
  const int result = exec_with_list(hooked_execvpe, name, first, rest, false);
  va_end(rest);
  return result;
}

}  // namespace whyhang::interpose
