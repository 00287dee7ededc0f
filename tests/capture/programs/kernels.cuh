// With a count that ends inside a warp, its lanes wait at different barriers.
extern "C" __global__ void smooth(float* data, int count) {
  __shared__ float tile[128];
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  if (index < count) {  // branch
    tile[threadIdx.x] = data[index];
    __syncthreads();  // barrier
    sum = tile[threadIdx.x ^ 1];
  }
  data[index] = sum;
  __syncthreads();  // barrier
  data[index] += data[index ^ 2];
}

struct Job {
  float* data;
  float scale;
  int padding[20];
  int count;
};

extern "C" __global__ void smooth_job(Job job) {
  if (threadIdx.x < job.count) {
    job.data[threadIdx.x] *= job.scale;
    __syncthreads();
  }
  job.data[threadIdx.x + 128] = job.data[threadIdx.x ^ 1];
  __syncthreads();
  job.data[threadIdx.x] += job.data[(threadIdx.x ^ 2) + 128];
}

// NVIDIA's barriers do not wait for threads that have left.
extern "C" __global__ void leave_early(float* data, int count) {
  if (threadIdx.x >= count) return;
  data[threadIdx.x] += 1;
  __syncthreads();
  data[threadIdx.x + 128] = data[0];
}
