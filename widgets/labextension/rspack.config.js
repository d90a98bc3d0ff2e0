// The default module ids hash the checkout's path. These make the build the same anywhere, so CI can check it.
module.exports = { optimization: { moduleIds: 'natural', chunkIds: 'natural', realContentHash: true } };
