// Instantiates the kernels of CUB and Thrust, as code that is believed to be correct. It is never run.

#include <thrust/binary_search.h>
#include <thrust/device_vector.h>
#include <thrust/merge.h>
#include <thrust/partition.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/set_operations.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <cub/cub.cuh>

struct IsOdd {
  __device__ bool operator()(int value) const { return value % 2 != 0; }
};

struct ByLastDigit {
  __device__ bool operator()(int a, int b) const { return a % 10 < b % 10; }
};

void use_thrust(thrust::device_vector<int>& keys, thrust::device_vector<float>& values,
                thrust::device_vector<int>& out) {
  thrust::sort_by_key(keys.begin(), keys.end(), values.begin());
  thrust::stable_sort(keys.begin(), keys.end(), ByLastDigit());
  thrust::inclusive_scan(values.begin(), values.end(), values.begin());
  thrust::exclusive_scan_by_key(keys.begin(), keys.end(), values.begin(), values.begin());
  thrust::reduce(values.begin(), values.end());
  thrust::reduce_by_key(keys.begin(), keys.end(), values.begin(), out.begin(), values.begin());
  thrust::unique(keys.begin(), keys.end());
  thrust::partition(keys.begin(), keys.end(), IsOdd());
  thrust::merge(keys.begin(), keys.end(), keys.begin(), keys.end(), out.begin());
  thrust::set_union(keys.begin(), keys.end(), keys.begin(), keys.end(), out.begin());
  thrust::lower_bound(keys.begin(), keys.end(), keys.begin(), keys.end(), out.begin());
}

void use_cub(void* scratch, size_t bytes, int* in, int* out, int* offsets, int count) {
  cub::DeviceHistogram::HistogramEven(scratch, bytes, in, out, 257, 0, 256, count);
  cub::DeviceRunLengthEncode::Encode(scratch, bytes, in, out, offsets, offsets, count);
  cub::DeviceSegmentedReduce::Sum(scratch, bytes, in, out, count, offsets, offsets + 1);
  cub::DeviceSegmentedSort::SortKeys(scratch, bytes, in, out, count, count, offsets, offsets + 1);
}
