#include <tapegrad/eigen.h>

#include <sstream>

#include "tests/api/released.h"

namespace test {
namespace {

template <class... Kinds>
constexpr bool kAreErrors = (std::is_base_of_v<tg::Error, Kinds> && ...);
static_assert(std::is_base_of_v<std::runtime_error, tg::Error>);
static_assert(kAreErrors<tg::IndexError, tg::ShapeError, tg::DTypeError, tg::ValueError,
                         tg::AutogradError, tg::FileError, tg::OutOfMemoryError>);

template <class T>
constexpr bool kChangesATemporary = requires(T x) {
  x[0] = x;
}
|| requires(T x) { x[0] += 1; }
|| requires(T x) { x[0] -= 1; }
|| requires(T x) { x[0] *= 1; }
|| requires(T x) { x[0] /= 1; };
static_assert(!kChangesATemporary<Tensor>);
static_assert(std::is_same_v<std::iter_value_t<tg::Shape::iterator>, tg::Shape::value_type> &&
              std::random_access_iterator<tg::Shape::const_iterator>);

TEST(Released, Types) {
  int64_t bytes = 0;
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int8, DType::Int16, DType::Int32,
                            DType::Int64, DType::Float16, DType::BFloat16, DType::Float32,
                            DType::Float64, DType::Complex64, DType::Complex128}) {
    bytes += tg::element_size(dtype);
  }
  EXPECT_EQ(bytes, 57);
  EXPECT_TRUE(tg::is_integer(tg::dtype_of<int>) && tg::is_floating(tg::dtype_of<tg::Float16>) &&
              tg::is_complex(tg::promote_types(DType::Float32, DType::Complex64)));
  EXPECT_STREQ(tg::dtype_name(DType::BFloat16), "BFloat16");
  EXPECT_EQ(tg::Float16(1).bits + tg::BFloat16(1).bits, 0x3c00 + 0x3f80);

  tg::Shape shape = std::vector<int64_t>{2, 3};
  shape.push_back(4);
  EXPECT_TRUE(!shape.empty() && shape.size() == 3 && shape.ndim() <= tg::kMaxRank);
  EXPECT_EQ(shape.numel(), *shape.begin() * shape[1] * shape.end()[-1]);
  EXPECT_TRUE(tg::Axes::all().is_all() && tg::Axes(shape).list() == shape);
  const tg::Scalar number = 2.5;
  std::ostringstream text;
  text << shape << number << number.dtype() << number.to<int>() << tg::tensor(1);
  EXPECT_EQ(text.str(), "[2, 3, 4]2.5Float642" + tg::to_string(tg::tensor(1)));
  const tg::CallSite site = tg::CallSite::here();
  EXPECT_TRUE(site.line == __LINE__ - 1 && std::string(site.file).ends_with("core_test.cpp"));
}

TEST(Released, Making) {
  const Tensor x = tg::tensor({{1, 2}, {3, 4}}, DType::Float32);
  float values[] = {1, 3, 2, 4};
  const Tensor borrowed =
      tg::from_blob(values, {2, 2},
                    tg::BlobOptions{.strides = {1, 2}, .deleter = [](void*) {}, .read_only = true});
  EXPECT_TRUE(tg::array_equal(borrowed, x) && borrowed.is_read_only() && !borrowed.is_contiguous());
  tg::manual_seed(1);
  tg::Generator generator(2);
  generator.manual_seed(3);
  generator.set_state(tg::GeneratorState{.seed = 4, .offset = 0});
  EXPECT_NE(generator.state(), tg::default_generator().state());
  expect_all_shaped(
      {2, 2}, {tg::from_vector(std::vector<double>(4), {2, 2}),
               tg::from_blob(values, {2, 2}, DType::Int32),
               tg::empty({2, 2}),
               tg::zeros({2, 2}, DType::Int8),
               tg::ones({2, 2}),
               tg::full({2, 2}, 7),
               tg::empty_like(x),
               tg::zeros_like(x),
               tg::ones_like(x, DType::Bool),
               tg::full_like(x, 7),
               tg::eye(2),
               tg::eye(2, 2),
               tg::rand({2, 2}),
               tg::randn({2, 2}, generator),
               tg::randint(0, 5, {2, 2}),
               tg::rand_like(x),
               tg::randn_like(x, DType::Float64, generator),
               tg::randint_like(x, 0, 5),
               tg::bernoulli({2, 2}, 0.5),
               tg::bernoulli(x / 4),
               tg::multinomial(x, 2, tg::MultinomialOptions{.replacement = true}, generator)});
  expect_all_shaped({3}, {tg::arange(3), tg::arange(1, 4), tg::arange(0, 6, 2, DType::Float32),
                          tg::linspace(0, 1, 3), tg::randperm(3)});
}

TEST(Released, MembersAndSubscripts) {
  const Tensor x = tg::zeros({2, 3});
  EXPECT_TRUE(x.defined() && x.size(-1) == 3 && x.ndim() == 2 && x.numel() == 6);
  EXPECT_TRUE(x.strides() == tg::Strides({3, 1}) && x.dtype() == DType::Float32);
  x.at({tg::Slice(), 0}) = 4;
  x.at(0) = x.at(1);
  x.at({0, tg::Slice(0, {}, 2)}) += 2;
  x.at(tg::tensor({1})) -= 1;
  x.at(std::vector<tg::Index>{tg::Ellipsis, -1}) *= 3;
  x.at({true, tg::NewAxis}) /= 0.5;
  tg::setitem(x, {0, 1}, 7);
  *x.data<float>() += 1;
  tg::declare_write(x);
  x += 1, x -= 1, x *= 2, x /= 2;
  EXPECT_EQ(x.to(DType::Int64).clone().contiguous().detach().to_vector<int>(),
            std::vector({13, 7, 12, 6, -2, -6}));
  EXPECT_EQ((x[{1, 1}].item<float>() * tg::getitem(x, {0})[1].item<float>()), -14);
  EXPECT_EQ(x.version(), 12);

  const tg::Slice slice = tg::Index(tg::Slice(1, 2)).slice();
  EXPECT_TRUE(slice.start == 1 && slice.stop == 2 && slice.step == tg::Index(1).integer());
  EXPECT_TRUE(tg::Index(x).kind() == tg::Index::Kind::Tensor && tg::Index(x).tensor().defined());
  const tg::Subscripted place = x.at(0);
  const tg::InPlaceOperand operand = 2;
  EXPECT_TRUE(tg::Operand(place).is_tensor() && operand.number().to<int>() == 2);
  EXPECT_EQ(operand.site().line, __LINE__ - 2);
}

TEST(Released, Autograd) {
  const Tensor x = tg::tensor({3.0}).requires_grad_();
  const Tensor y = x * x;
  y.retain_grad();
  tg::HookHandle hook = x.register_hook([](const Tensor& gradient) { return 2 * gradient; });
  y.backward(tg::ones({1}), tg::BackwardOptions{.retain_graph = true, .create_graph = false});
  hook.remove();
  EXPECT_TRUE(x.is_leaf() && y.requires_grad() && y.has_grad());
  EXPECT_TRUE(has_values(x.grad(), {12}));
  EXPECT_NE(tg::to_graphviz(y).find("multiply"), std::string::npos);
  const tg::GradOptions options{
      .grad_outputs = {x}, .retain_graph = true, .create_graph = true, .allow_unused = true};
  EXPECT_TRUE(has_values(tg::grad(tg::TensorList(y).tensors(), {x}, options)[0], {18}));
  x.set_grad(tg::ones({1}));
  x.zero_grad();

  const Tensor table = tg::zeros({100, 2}).requires_grad_(true);
  tg::set_row_grad(table, tg::RowGrad{.rows = tg::tensor({5}), .values = tg::ones({1, 2})});
  EXPECT_TRUE(has_values(tg::row_grad(table).value().rows, {5}));
  const tg::PreserveSavedGuard preserve;
  const tg::DetectAnomalyGuard detect;
  const tg::NoGradGuard off;
  EXPECT_FALSE(tg::is_grad_enabled());
  const tg::EnableGradGuard on;
  EXPECT_TRUE(tg::is_grad_enabled());
}

TEST(Released, CustomOpsAndGradcheck) {
  const tg::CustomOp::Function forward = [](tg::CustomContext& context, const Tensors& in) {
    context.save_for_backward(in);
    context.state() = 2;
    return Tensors{in[0] * in[0]};
  };
  const tg::CustomOp op("square", forward, [](tg::CustomContext& context, const Tensors& grads) {
    const Tensor slope = std::any_cast<int>(context.state()) * context.saved_tensors()[0];
    return Tensors{context.needs_grad(0) ? slope * grads[0] : Tensor()};
  });
  const tg::GradcheckFunction function = [&](const Tensors& in) { return op(in); };
  const Tensor x = tg::tensor({1.5}).requires_grad_();
  const tg::GradcheckOptions options{
      .eps = 1e-6, .atol = 1e-6, .rtol = 1e-4, .fast = false, .seed = 1};
  EXPECT_TRUE(tg::gradgradcheck(function, {x}, options));

  const tg::GradcheckReport report = tg::gradcheck(function, {x});
  EXPECT_EQ(report.verdict, tg::GradcheckVerdict::Passed) << report << tg::to_string(report);
  EXPECT_TRUE(report.checked == 1 && report.failed == 0 && report.order == 1 && !report.projected);
  EXPECT_NEAR(report.analytic, report.numerical, report.tolerance);
  EXPECT_NEAR(report.left_slope, report.right_slope, 1e-3);
  const tg::GradcheckElement element = report.input;
  EXPECT_TRUE(element.tensor == 0 && element.index == report.output.index && !element.imaginary);
  using enum tg::GradcheckVerdict;
  static_assert(Kink != WrongGradient && WrongGradient != NotFinite);
}

TEST(Released, Eigen) {
  Eigen::Matrix2f matrix = Eigen::Matrix2f::Zero();
  tg::EigenView<float> view = tg::as_eigen<float>(tg::from_eigen(matrix));
  view(0, 1) = 5;
  EXPECT_EQ(matrix(0, 1), 5);
}

TEST(Released, Files) {
  const TemporaryFolder folder;
  const tg::Path path = folder / "file";
  const tg::TensorMap tensors = {{"x", tg::tensor({1, 2})}};
  tg::save_npy(path, tensors.at("x"));
  EXPECT_TRUE(has_values(tg::load_npy(path.string()), {1, 2}));
  tg::save_npz(path, tensors, tg::NpzOptions{.compress = true});
  EXPECT_TRUE(has_values(tg::load_npz(path)["x"], {1, 2}));
  const tg::Metadata metadata = {{"a", "b"}};
  tg::save_safetensors(path, tensors, tg::SafetensorsOptions{.metadata = metadata});
  const tg::SafetensorsFile file = tg::load_safetensors_with_metadata(path);
  EXPECT_TRUE(file.metadata == metadata &&
              file.tensors.size() == tg::load_safetensors(path).size());
  EXPECT_THROW(tg::load_idx(path), tg::FileError);
}

TEST(Released, OnceDifferentiable) {
  const auto same = [](tg::CustomContext&, const Tensors& in) { return in; };
  const tg::CustomOp op("same", same, same, tg::CustomOpOptions{.once_differentiable = true});
  const Tensor x = tg::tensor(1.5).requires_grad_();
  const Tensor slope = tg::grad(op({x}), x, {.create_graph = true})[0];
  EXPECT_THROW(slope.backward(), tg::AutogradError);
}

TEST(Released, Readers) {
  const TemporaryFolder folder;
  const tg::TensorMap tensors = {{"x", tg::tensor({1, 2})}};
  tg::save_npz(folder / "npz", tensors);
  tg::save_safetensors(folder / "safetensors", tensors, {.metadata = {{"a", "b"}}});
  const auto check = [](const auto& reader) {
    EXPECT_EQ(reader.names(), std::vector<std::string>{"x"});
    EXPECT_TRUE(reader.can_read("x") && reader.shape("x") == tg::Shape{2});
    EXPECT_EQ(reader.read("x").dtype(), reader.dtype("x"));
  };
  check(tg::NpzReader(folder / "npz"));
  check(tg::SafetensorsReader(folder / "safetensors"));
  EXPECT_EQ(tg::SafetensorsReader(folder / "safetensors").metadata().at("a"), "b");
  EXPECT_FALSE(tg::FileError("damaged").code());
}

TEST(Released, RuntimeAndProfiler) {
  tg::set_num_threads(tg::get_num_threads());
  std::vector<int> seen(4);
  tg::parallel_for(4, 2, [&](int64_t begin, int64_t end) { seen[begin] = static_cast<int>(end); });
  EXPECT_EQ(seen, std::vector({2, 0, 4, 0}));
  tg::empty_cache();
  tg::reset_peak_memory();
  const tg::MemoryStats stats = tg::memory_stats();
  EXPECT_TRUE(stats.live_bytes <= stats.peak_bytes && stats.cached_bytes <= stats.total_bytes &&
              stats.live_nodes <= stats.total_allocations);

  tg::ProfilerGuard profiler(tg::ProfilerOptions{.max_trace_events = 10});
  tg::ones({3});
  profiler.stop();
  const tg::OpProfile op = profiler.ops().at(0);
  EXPECT_TRUE(op.name == "ones" && !op.backward && op.calls == 1 && op.seconds > 0 && op.bytes > 0);
  EXPECT_NE(profiler.table(), profiler.chrome_trace());
  profiler.save_chrome_trace(TemporaryFolder() / "trace.json");
}

}  // namespace
}  // namespace test
