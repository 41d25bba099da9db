package main

type constraintCommand struct{}
