// without_system_calls NAME... -- COMMAND: runs it as on an old kernel, or in a strict container.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <map>
#include <string_view>
#include <vector>

int main(int, char** arguments) {
  const std::map<std::string_view, unsigned> numbers{
      {"close_range", 436}, {"unshare", SYS_unshare}, {"process_vm_readv", SYS_process_vm_readv}};
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (++arguments; *arguments != std::string_view("--"); ++arguments) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers.at(*arguments), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
    execvp(arguments[1], arguments + 1);
  return 127;
}
