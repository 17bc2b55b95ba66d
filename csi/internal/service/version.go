package service

// Version is laneway's own.
const Version = "0.1.0"
