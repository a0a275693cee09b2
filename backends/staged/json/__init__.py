"""The walk of JSON values, and of a call's arguments, which are an object in another syntax."""
