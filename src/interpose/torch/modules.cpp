// Which module a call is made in, or which one FSDP makes it for. PyTorch's frames show the object, and only Python
// knows its name.

#include "interpose/os/fork_local.h"
#include "interpose/python/api.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "interpose/torch/adapter.h"
#include "interpose/torch/wrappers.h"
#include "trace/ddp_entries.h"

namespace whyhang::interpose::torch {
namespace {

EntryCache<trace::ModuleEntry*, 8192> by_object;
ForkLocal<bool> naming_is_due;

trace::ModuleEntry* add_module(trace::Writer& writer, const void* object) {
  make_room(writer);
  trace::ModuleEntry* entry = &writer.add(describe_unit(writer, object));
  by_object.set(key_of(object), entry);
  return entry;
}

// All of FSDP's at once, so that one that is first used in a hang has its name by then.
int name_modules(void*) {
  trace::store(*naming_is_due, false);
  trace::Writer* writer = recorder();
  if (writer == nullptr) return 0;
  for (const Value& module : adapter.call(AdapterFunction::name_modules).items) {
    const auto* object = reinterpret_cast<const void*>(module[0].number);
    trace::ModuleEntry* entry = by_object.get(key_of(object));
    if (entry == nullptr) entry = add_module(*writer, object);
    trace::store(entry->name, intern(*writer, module[1].text));
  }
  return 0;
}

}  // namespace

trace::Ref find_module(trace::Writer& writer, const void* object) {
  trace::ModuleEntry* entry = by_object.get(key_of(object));
  if (entry != nullptr) return writer.ref_of(entry);
  entry = add_module(writer, object);
  bool was_due = false;
  if (entry->name == 0 && python().complete && trace::compare_exchange(*naming_is_due, was_due, true))
    python().Py_AddPendingCall(name_modules, nullptr);
  return writer.ref_of(entry);
}

}  // namespace whyhang::interpose::torch
