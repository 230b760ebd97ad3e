"""The operators under the models and losses. Only this package knows the device or calls torch's private names.

Where an operator has a fast form, a plain twin beside it defines the result, and a test runs both.
"""
