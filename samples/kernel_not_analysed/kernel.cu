// A correct kernel with a barrier. broken.sh and fixed.sh compile it in two ways.

constexpr int kThreads = 128;

__global__ void reverse(float* row) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x] = row[threadIdx.x];
  __syncthreads();
  row[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
}
