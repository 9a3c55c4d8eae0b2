namespace
{

struct span {
    unsigned count;
    int *data;
};

__global__ void increment(span numbers)
{
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < numbers.count)
        numbers.data[index]++;
}

} // namespace

extern "C" cudaError_t launch_increment(cudaStream_t on, unsigned blocks, unsigned threads,
                                        int *data, unsigned count)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = blocks;
    config.blockDim = threads;
    config.stream = on;
    return cudaLaunchKernelEx(&config, increment, span{count, data});
}
