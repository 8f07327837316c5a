#include "array_runner.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>

namespace castiron::python {
namespace {

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }
PyArray_Descr* as_descr(nb::handle object) { return reinterpret_cast<PyArray_Descr*>(object.ptr()); }

bool is_ready(nb::handle value, nb::handle dtype) {
  return PyArray_CheckExact(value.ptr()) && PyArray_IS_C_CONTIGUOUS(as_array(value)) &&
         PyArray_EquivTypes(PyArray_DESCR(as_array(value)), as_descr(dtype)) != 0;
}

// The array takes over `output`, which becomes null.
nb::object to_array(castiron_output*& output, nb::handle dtype) {
  const nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, as_descr(dtype.inc_ref()), static_cast<int>(output->rank),
                                   output->shape, nullptr, output->data, NPY_ARRAY_CARRAY, nullptr));
  nb::object owner = checked(PyCapsule_New(output, nullptr, [](PyObject* capsule) {
    castiron_output_release(static_cast<castiron_output*>(PyCapsule_GetPointer(capsule, nullptr)));
  }));
  output = nullptr;
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

// The state of one run. It lives on the stack, since two threads may wrongly call one runner at once.
class ArrayRunner::Call {
 public:
  Call(const ArrayRunner& owner, size_t input_count)
      : owner_(owner), outputs_(owner.outputs_.size(), &memory_) {
    inputs_.reserve(input_count);
    kept_.reserve(input_count);
  }

  ~Call() { std::ranges::for_each(outputs_, castiron_output_release); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void add_input(const nb::object& key, nb::object value) {
    const Port* port = find_input(key);
    if (port == nullptr) {
      // The runtime words the error.
      kept_.push_back(owner_.conversions_.attr("unknown_name")(key));
      inputs_.push_back({.name = nb::borrow<nb::bytes>(kept_.back()).c_str()});
      return;
    }
    if (!is_ready(value, port->numpy_dtype)) {
      value = owner_.conversions_.attr("as_input")(port->key, value, port->numpy_dtype);
    }
    // Another thread could reshape the array in place during the run.
    const auto rank = static_cast<size_t>(PyArray_NDIM(as_array(value)));
    auto* shape = static_cast<int64_t*>(memory_.allocate(rank * sizeof(int64_t), alignof(int64_t)));
    std::copy_n(PyArray_DIMS(as_array(value)), rank, shape);
    inputs_.push_back(
        runtime::input(port->name.c_str(), port->dtype, {shape, rank}, PyArray_DATA(as_array(value))));
    kept_.push_back(std::move(value));
  }

  nb::dict finish() {
    {
      const WithoutGil unlocked;
      runtime::detail::check(castiron_runner_run(owner_.runner_.get(), inputs_.data(), inputs_.size(),
                                                 outputs_.data(), outputs_.size()));
    }
    nb::dict results;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Port& port = owner_.outputs_[i];
      results[port.key] = to_array(outputs_[i], port.numpy_dtype);
    }
    return results;
  }

 private:
  const Port* find_input(nb::handle key) const {
    if (PyObject* position = PyDict_GetItemWithError(owner_.input_positions_.ptr(), key.ptr())) {
      return &owner_.inputs_[PyLong_AsSize_t(position)];
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return nullptr;
  }

  const ArrayRunner& owner_;
  std::array<std::byte, 1024> storage_;
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size()};
  std::pmr::vector<castiron_input> inputs_{&memory_};
  std::pmr::vector<nb::object> kept_{&memory_};
  std::pmr::vector<castiron_output*> outputs_;
};

ArrayRunner::ArrayRunner(const runtime::Engine& engine, runtime::Runner runner)
    : runner_(std::move(runner)),
      conversions_(nb::module_::import_("castiron._arrays")),
      inputs_(ports_of(engine.inputs())),
      outputs_(ports_of(engine.outputs())) {
  for (size_t i = 0; i < inputs_.size(); ++i) input_positions_[inputs_[i].key] = i;
}

std::vector<ArrayRunner::Port> ArrayRunner::ports_of(const std::vector<runtime::TensorSpec>& specs) const {
  std::vector<Port> ports;
  ports.reserve(specs.size());
  for (const runtime::TensorSpec& spec : specs) {
    ports.push_back({spec.name, spec.dtype, to_str(spec.name),
                     conversions_.attr("numpy_dtype")(castiron_dtype_name(spec.dtype))});
  }
  return ports;
}

nb::object ArrayRunner::run(nb::handle feeds) {
  const auto dict = PyDict_CheckExact(feeds.ptr())
                        ? nb::borrow<nb::dict>(feeds)
                        : nb::borrow<nb::dict>(conversions_.attr("as_dict")(feeds, input_positions_));
  Call call(*this, dict.size());
  for (const auto [key, value] : dict) call.add_input(nb::borrow(key), nb::borrow(value));
  return call.finish();
}

}  // namespace castiron::python
